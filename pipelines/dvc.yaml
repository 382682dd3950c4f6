# `dvc repro` runs these stages. Their settings are in params.yaml.
# stamps/ holds hashes of DermAI's code and of your source and weight files, so that a change there reruns a stage.
stages:
  prepare:
    cmd: dermai stage prepare
    always_changed: true
    outs:
      - stamps: {cache: false, persist: true}

  ingest:
    cmd: dermai stage ingest
    params: [data]
    deps: [stamps/source, stamps/code/ingest]
    outs: [data/raw]

  duplicates:
    cmd: dermai stage duplicates
    params: [split.find_duplicates]
    deps: [data/raw, stamps/code/duplicates]
    outs: [data/duplicates.csv]

  split:
    cmd: dermai stage split
    params: [split, decision.critical, evaluate.malignant]
    deps: [data/raw, data/duplicates.csv, stamps/code/split]
    outs:
      - data/split.csv
      - data/places.csv: {cache: false, persist: true}  # commit it: it keeps each image in its part and fold

  augment:
    cmd: dermai stage augment
    params: [augment]
    deps: [data/raw, data/split.csv, stamps/code/augment]
    outs: [data/augmented]

  train:
    foreach: ${backbones}
    do:
      cmd: dermai stage train ${key}
      params:
        - train
        - backbones.${key}
      deps:
        - data/raw
        - data/split.csv
        - data/augmented
        - stamps/weights/${key}
        - stamps/code/train
      outs:
        - models/trained/${key}

  calibrate:
    cmd: dermai stage calibrate
    params: [backbones, decision, augment.per_class]
    deps: [data/raw, data/split.csv, models/trained, stamps/code/calibrate]
    outs: [models/networks]

  ensemble:
    cmd: dermai stage ensemble
    params: [ensembles, tune, decision]
    deps: [data/split.csv, models/networks, stamps/code/ensemble]
    outs: [models/ensembles]

  tune:
    cmd: dermai stage tune
    params: [tune, decision]
    deps: [data/split.csv, models/networks, stamps/code/tune]
    outs: [models/tuned]

  evaluate:
    cmd: dermai stage evaluate
    params: [evaluate]
    deps: [data/raw, data/split.csv, models/networks, models/ensembles, models/tuned, stamps/code/evaluate]
    outs:
      - reports/predictions
      - reports/validation
      - reports/tables
      - reports/plots
      - reports/leaderboard.csv: {cache: false}
    metrics:
      - reports/metrics.json: {cache: false}

  report:
    cmd: dermai stage report
    params: [preset, studies]
    deps:
      - data/raw
      - data/duplicates.csv
      - reports/leaderboard.csv
      - reports/tables
      - reports/predictions
      - reports/validation
      - stamps/studies
      - stamps/code/report
    outs: [reports/index.html, reports/figures, reports/publication]

  track:
    cmd: dermai stage track
    always_changed: true  # the store is no DVC output, so it is compared with the models on every run
    deps: [reports/index.html, reports/leaderboard.csv]

plots:
  - Balanced accuracy on validation:
      template: bar_horizontal_sorted
      x: val_balanced_accuracy
      y: {reports/leaderboard.csv: model}
  - Confusion of the best model:
      template: confusion_normalized
      x: predicted
      y: {reports/plots/best.csv: label}
  - ROC of the best model:
      template: simple
      x: false_positive_rate
      y: {reports/plots/roc.csv: mean_sensitivity}
