# ours, for real questions: fusion-deep, calibrated for faces from one photograph and from two
model:
  class_path: kinverify.methods.Robust
  init_args:
    backbone:
      class_path: kinverify.features.DINOv2
