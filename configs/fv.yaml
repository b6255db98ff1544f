# sf-gfvf without the flow and the transform: the second paper's baseline
model:
  class_path: kinverify.methods.FisherVectors
  init_args:
    enhancement: 0.0
    removed: 0
    whitened: 32
    power: 0.8
