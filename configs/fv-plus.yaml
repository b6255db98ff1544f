# ours: Fisher vectors with each Gaussian whitened by how kin differ, on gray SIFT alone
model:
  class_path: kinverify.methods.FisherVectors
  init_args:
    stride: 2
    enhancement: 0.0
    removed: 0
    whitened: 0
    power: 1.0
    component_shrinkage: 0.2
    hubness: 2.0
