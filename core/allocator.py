"""glibc settings that keep freed memory in the process, so that each training step does not page-fault it in again."""

ALLOCATOR_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
}  # read at startup
