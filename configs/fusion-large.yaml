# ours: fusion with the tokens of DINOv2-base, a download of 346 MB
model:
  class_path: kinverify.methods.Fusion
  init_args:
    backbone:
      class_path: kinverify.features.DINOv2
      init_args:
        name: vit_base_patch14_dinov2.lvd142m
        size: 98
        summaries: [blocks.9.norm1, norm]
