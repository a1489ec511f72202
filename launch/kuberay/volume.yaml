# Models, data and runs. All pods mount it, so its storage class must offer ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bias-eval
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
