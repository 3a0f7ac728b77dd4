# Put wrapper.py and a model.py in each of the folders before/ and after/, beside this file. Then:
# ablatory study two_edits.yaml --data ~/books --out studies/two-edits
base: minigpt
set: {train.steps: 300}
match: none  # compare the two files as they are
variants:
  before: {model.module: before/wrapper.py:NanoGPT}
  after: {model.module: after/wrapper.py:NanoGPT}
