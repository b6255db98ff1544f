# ours: fusion with the tokens of DINOv2-small, which it downloads
model:
  class_path: kinverify.methods.Fusion
  init_args:
    backbone:
      class_path: kinverify.features.DINOv2
      init_args:
        summaries: [blocks.9.norm1, norm]
