# The server starts only on a node where the preflight passes. The init container asks for the
# server's resources, since kt judges the GPUs, cores and memory that its own container gets.
apiVersion: v1
kind: Pod
metadata:
  name: ktransformers
spec:
  initContainers:
    - name: preflight
      image: ktransformers
      command: [kt-preflight, preflight, --python, /opt/venv, --require, gpu, --artifacts, /tmp/kt]
      terminationMessagePolicy: FallbackToLogsOnError
      resources: &resources
        limits:
          cpu: "32"
          memory: 256Gi
          nvidia.com/gpu: 1
  containers:
    - name: server
      image: ktransformers
      command: [/opt/venv/bin/python, -m, sglang.launch_server]
      args: [] # the flags that `kt suggest --model DIR` prints
      resources: *resources
