# the last third of DINOv2-small, which it downloads, trained with a contrastive loss
model:
  class_path: kinverify.methods.FineTuned
  init_args:
    backbone:
      class_path: kinverify.features.DINOv2
      init_args:
        size: 98
        layers: []
        summaries: [norm]
