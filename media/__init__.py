"""Video, image and array files, in and out; timing; optical flow; scene cuts."""
