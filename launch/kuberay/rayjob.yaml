# Two workers of two GPUs each. Keep --tp and --replicas in step with the worker group.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: bias-eval
spec:
  entrypoint: bias-eval sweep --models all --tp 2 --replicas 2 --ray-address auto --out /volume/runs/sweep
  backoffLimit: 2 # a retry resumes from the files on the volume
  activeDeadlineSeconds: 7200 # counts the wait for nodes and images too; a job that runs past it is not retried
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0 # as in the Dockerfile
    authOptions:
      mode: token # Ray's head does not start without a token. KubeRay makes one and gives it to every pod.
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0" # on a GPU node, a CUDA image can see GPUs that its pod was not given
      template:
        spec:
          containers:
            - name: head
              image: bias-eval:0.3.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - name: HF_TOKEN
                  valueFrom:
                    secretKeyRef: {name: hugging-face, key: token, optional: true}
              volumeMounts: &mounts
                - {name: work, mountPath: /volume}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes: &volumes
            - name: work
              persistentVolumeClaim: {claimName: bias-eval}
            - name: shared-memory
              emptyDir: {medium: Memory}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: bias-eval:0.3.0
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "2"}
                env: *env
                volumeMounts: *mounts
            volumes: *volumes
