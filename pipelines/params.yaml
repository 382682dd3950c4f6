# DermAI's settings. Change one and run `dvc repro`: only what depends on it runs again.
# `dermai init --preset NAME` switches to demo, quick, standard, hub, paper or best.
preset: demo

data:
  source: generated  # generated, ham10000 (a 2.8 GB download), a folder or a zip
  labels: null  # a label table; null finds one in the source, or takes the folders' names
  label_column: null  # null finds it; `folder` takes the folders' names
  image_column: null  # null finds the column that names the files
  map: {}  # new names for labels, as in {Melanoma in situ: melanoma}
  where: {}  # only rows with these values, as in {image_type: dermoscopic}; a column that ends in ! leaves them out
  more: []  # further sources, each with the keys above and an optional name
  generated_lesions: 600

split:
  seed: 0  # never change it to improve a score
  test_share: 0.2
  folds: 3  # within the training part
  find_duplicates: true  # also keep photos together that look like one lesion under two ids
  use_given: true  # follow a source's own split, if it has a test part
  hold_out: null  # a source or clinic that is the whole test part

augment:
  seed: 0
  per_class: 100  # fill smaller classes with copies up to this many images; null: up to the largest class
  size: 256  # pixels a side; keep it at or above the largest input_size

# Any of these keys can also be set for one backbone, in its row below.
train:
  mode: frozen  # frozen, or finetune
  heads: [tl, aetl]
  framing: lesion  # lesion: a square on the lesion, inside the lit field; or centre: the central square
  white_balance: true  # give every picture the same light
  depths: all  # features from all tapped stages, or from the last
  pooling: mean  # mean, or moments: also the mean of the centre, and the deviation of the centre and the whole
  int8: auto  # frozen: 8-bit trunks; auto: the backbones that gain, on a processor that has VNNI
  components: 64  # frozen: principal components that the head sees
  views: 256  # frozen: random views of this many images teach the head to ignore framing, light and compression
  view_range: wide  # wide: as different as other clinics' cameras; or narrow
  kernel_share: 0.5  # frozen: this share of the logits comes from kernel ridge regression, the rest from the layers below
  units: [128]
  dropout: 0.5
  feature_noise: 0.0  # the deviation of noise on the head's input while it trains; the components' own is about 1
  epochs: 12
  batch_size: 64
  learning_rate: 0.003
  schedule: cosine  # cosine, or constant
  weight_decay: 0.1
  class_weight_power: 0.5  # an image weighs (its class's size) ^ -power
  source_weight_power: 0.5  # and (its source's size) ^ -power
  stages: null  # finetune: how many top stages learn; null: the whole network
  warm_start: false  # finetune: start from a head fitted on the frozen trunk, and keep batch-norm statistics
  fresh_views: false  # finetune: a new random view of each image every time
  trunk_rate: null  # finetune: a trunk weight's step as a share of its layer's size; null: learning_rate
  folds: null  # train only the first folds (at least a fifth of them); null: all
  max_steps: null  # cut each epoch short, to try a recipe
  seed: 0

# weights: random, keras (Keras's download), hub (Hugging Face), the path of a file, or models:/... for a fine-tuned trunk.
# A row whose name is not an architecture's says `architecture:` and a name, timm/NAME or an ONNX file.
# Its networks are called tl-ROW and aetl-ROW; a row with one head can give another `name`.
backbones:
  resnet101: {weights: random, input_size: 48}
  mobilenet: {weights: random, input_size: 64}
  nasnet_mobile: {weights: random, input_size: 64}
  densenet201: {weights: random, input_size: 48}
  inception_v3: {weights: random, input_size: 75}
  efficientnet_b7: {weights: random, input_size: 48}
  efficientnet_b3: {weights: random, input_size: 64}

# rule: voting, weighted (by Optuna), stack, attention, or paper_attention (the paper's equations 3 to 6)
ensembles:
  ebdl-1: {rule: weighted, members: [tl-mobilenet, tl-efficientnet_b3, tl-inception_v3]}
  ebdl-2: {rule: voting, members: [tl-nasnet_mobile, tl-resnet101, tl-efficientnet_b7]}
  ebdl-3: {rule: voting, members: [tl-resnet101, tl-mobilenet, tl-inception_v3]}
  ebdl-4: {rule: weighted, members: [tl-mobilenet, tl-efficientnet_b7, tl-resnet101, tl-densenet201]}
  ebdl-5: {rule: stack, members: [tl-resnet101, tl-mobilenet, tl-inception_v3]}
  ebdl-6: {rule: stack, members: [tl-densenet201, tl-resnet101, tl-nasnet_mobile]}
  aeebdl-1: {rule: attention, members: [aetl-resnet101, aetl-mobilenet, aetl-inception_v3]}
  aeebdl-2: {rule: attention, members: [aetl-mobilenet, aetl-inception_v3, aetl-nasnet_mobile]}
  aeebdl-3:
    rule: attention
    members: [aetl-resnet101, aetl-mobilenet, aetl-inception_v3, aetl-efficientnet_b3, aetl-efficientnet_b7, aetl-densenet201]

tune:
  trials: 30  # for each weighted ensemble and for `tuned`; 0 builds no `tuned`
  seed: 0

decision:
  prior_power: 0.5  # label = largest probability / (class share ^ power); 0 favours accuracy, 1 balanced accuracy
  critical: [melanoma, malignant]  # classes that must not be missed; names that the data lacks are passed over
  critical_sensitivity: 0.7  # their weight is raised until validation sensitivity reaches this
  coverage: 0.95  # how often each class must stay among the diagnoses that are not ruled out
  critical_coverage: 0.99  # the same for a critical class

evaluate:
  test: true  # false scores nothing on the test part, while you explore
  malignant: [mel, bcc, akiec, scc, malignant]
  resamples: 1000  # for the bootstrap intervals

promote:
  sensitivity_floor: 0.6  # on validation, for each critical class
  margin: 0.0  # how far a candidate's validation balanced accuracy may fall below the champion's

cluster:
  address: null  # HOST:PORT of a Ray cluster, or auto, to train there; needs the ray extra

studies:
  leakage:
    backbones: [mobilenet, efficientnet_b3]
    input_size: 64
    per_class: null  # as augment.per_class; the paper balances in full
    seeds: 5
    epochs: 12
  training_size:
    folds: [2, 4, 5, 10]
  clinics:
    backbone: null  # null: the first
    min_images: 100  # a smaller clinic is trained on, but not held out
