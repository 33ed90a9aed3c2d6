repo:
  namespace: codistill
  api: v2.0
