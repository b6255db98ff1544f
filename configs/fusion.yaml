# ours: SIFT and two views of colour, each whitened by how kin differ, with no download
model:
  class_path: kinverify.methods.Fusion
