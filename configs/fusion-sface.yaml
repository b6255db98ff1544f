# fusion with the face network SFace (Apache 2.0), which it downloads; unmeasured
model:
  class_path: kinverify.methods.Fusion
  init_args:
    backbone:
      class_path: kinverify.features.OnnxBackbone
      init_args:
        repository: opencv/face_recognition_sface
        file: face_recognition_sface_2021dec.onnx
        mean: [0.0, 0.0, 0.0]
        std: [0.00392156862745098, 0.00392156862745098, 0.00392156862745098]  # it takes pixels from 0 to 255
