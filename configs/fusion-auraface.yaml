# fusion with the face network AuraFace (Apache 2.0), which it downloads; unmeasured
model:
  class_path: kinverify.methods.Fusion
  init_args:
    backbone:
      class_path: kinverify.features.OnnxBackbone
      init_args:
        repository: fal/AuraFace-v1
        file: glintr100.onnx
