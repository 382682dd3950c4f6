# `dermai study clinics`: each source or clinic is held out in turn, and scored by a model of the others.
stages:
  clinics:
    wdir: ../..
    cmd: dermai stage clinics
    params: [train, backbones, split, augment, decision]
    deps: [data/raw, data/split.csv, data/augmented, stamps/weights, stamps/code/clinics]
    outs:
      - reports/clinics.csv: {cache: false}
      - reports/clinics.json: {cache: false}
