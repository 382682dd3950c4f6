# dermai init --preset paper && dvc repro
# The paper's recipe, split by lesion: 140 whole networks, 50 epochs each. For GPUs; no score is known yet.
preset: paper
data: {source: ham10000}
split: {folds: 10}
augment: {per_class: null, size: 128}
train:
  mode: finetune
  framing: centre
  white_balance: false
  depths: last
  components: 512
  views: 0
  kernel_share: 0
  units: [4096, 4096]
  epochs: 50
  batch_size: 16
  learning_rate: 0.0001
  schedule: constant
  weight_decay: 0.0
  class_weight_power: 1.0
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
  leakage: {input_size: 112, epochs: 50}
