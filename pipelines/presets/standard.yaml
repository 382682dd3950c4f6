# dermai init --preset standard && dvc repro
# The paper's seven backbones, frozen, with the ImageNet weights of Keras's own download. Runs on a laptop.
preset: standard
data: {source: ham10000}
split: {folds: 10}
augment: {per_class: 300}
train: {components: 512, views: 1280, units: [256], epochs: 10, batch_size: 128, learning_rate: 0.001}
backbones:
  resnet101: {weights: keras, input_size: 112}
  mobilenet: {weights: keras, input_size: 112}
  nasnet_mobile: {weights: keras, input_size: 112}
  densenet201: {weights: keras, input_size: 112}
  inception_v3: {weights: keras, input_size: 112}
  efficientnet_b7: {weights: keras, input_size: 112}
  efficientnet_b3: {weights: keras, input_size: 112}
tune: {trials: 100}
studies:
  leakage: {input_size: 112, seeds: 3, epochs: 10}
