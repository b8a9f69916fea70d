# A profile is a directory with a copy of this file and a params.yaml. The project root is the `demo` profile.
stages:
  fingerprint:
    desc: Validate params.yaml, locate the raw data, and write fingerprints of the data and the code.
    cmd: pixelshot fingerprint
    always_changed: true
    outs:
      - ${root}/outputs/${profile}/fingerprints:
          cache: false

  prepare:
    foreach: ${prepare}
    do:
      desc: Convert raw files into a prepared dataset.
      cmd: pixelshot prepare ${key}
      params:
        - prepare.${key}
      deps:
        - ${root}/outputs/${profile}/fingerprints/prepare-${key}.json
      outs:
        - ${root}/outputs/${profile}/sets/${key}:
            persist: true  # Pulled data cannot be prepared again on a machine without the raw files.

  search:
    desc: Run the hyperparameter searches, and write the best settings of each.
    cmd: pixelshot search
    params:
      - sweep
    deps:
      - ${root}/outputs/${profile}/fingerprints/search.json
      - ${root}/outputs/${profile}/sets
    outs:
      - ${root}/outputs/${profile}/searches

  sweep:
    desc: Train and evaluate every trial that has no record.
    cmd: pixelshot sweep
    params:
      - sweep
    deps:
      - ${root}/outputs/${profile}/fingerprints/sweep.json
      - ${root}/outputs/${profile}/sets
    outs:
      - ${root}/outputs/${profile}/trials

  report:
    desc: Query MLflow, and write the tables and figures.
    cmd: pixelshot report
    params:
      - report
    deps:
      - ${root}/outputs/${profile}/fingerprints/report.json
      - ${root}/outputs/${profile}/sets
      - ${root}/outputs/${profile}/searches
      - ${root}/outputs/${profile}/trials
    outs:
      - ${root}/reports/${profile}:
          cache: false
          persist: true
    metrics:
      - ${root}/outputs/${profile}/metrics.json
    plots:
      - ${root}/outputs/${profile}/curves:
          x: step
          y: val_nll
