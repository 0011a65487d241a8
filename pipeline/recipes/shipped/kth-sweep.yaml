# NPVP, Figure 5: the unified KTH model, scored on more and more given frames.
extends: kth-unified
paper: kth-sweep
evaluate:
  tasks: [predict-4-16, predict-6-14, predict-8-12, predict-10-10, predict-12-8, predict-14-6, predict-16-4,
          interpolate-2-16-2, interpolate-3-14-3, interpolate-4-12-4, interpolate-5-10-5, interpolate-6-8-6,
          interpolate-7-6-7, interpolate-8-4-8]
