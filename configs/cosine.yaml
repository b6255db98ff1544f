# no training: the cosine of DINOv2-small's class tokens, as in verify and search without a checkpoint
model:
  class_path: kinverify.methods.Cosine
  init_args:
    descriptor:
      class_path: kinverify.features.DINOv2
      init_args:
        layers: []
