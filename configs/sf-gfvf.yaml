# Fisher vectors weighted by SIFT flow, with the inheritable transform: the second paper's method
model:
  class_path: kinverify.methods.FisherVectors
  init_args:
    enhancement: 1.0
    removed: 64
    whitened: 32
    power: 0.8
