# Two nodes, each a pod with a trainer and its own daemon. It needs Kubernetes 1.29 or later.
# Set the image, the claim and train.py, which needs no change. docs/deploy.md explains the rest.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  # Gives the first pod the name train-0.train, where the ranks meet.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
      initContainers:
        - name: prefetchd
          # Your Dataset runs here. For ImageData alone, the small image of the Dockerfile will do.
          image: your-trainer
          # This makes it a sidecar: started first, restarted alone, stopped after the trainer.
          restartPolicy: Always
          command: ["prefetchd"]
          env:
            - {name: PREFETCHD_SOCKET, value: /run/prefetchd/socket}
            - {name: PREFETCHD_WORKERS, value: "16"}
            - {name: PREFETCHD_MEMORY, value: 8G}
            - {name: PREFETCHD_METRICS, value: "0.0.0.0:9464"}
            - {name: PREFETCHD_LOG_FORMAT, value: json}
            - {name: XDG_CACHE_HOME, value: /var/cache/prefetchd}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /health, port: 9464}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: 9464}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            # The budget, and room for code and the page cache. Change them together.
            requests: {cpu: "16", memory: 10Gi}
            limits: {memory: 10Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/prefetchd}
            - {name: indexes, mountPath: /var/cache/prefetchd}
            - {name: data, mountPath: /data, readOnly: true}
      containers:
        - name: trainer
          image: your-trainer
          command:
            - prefetchd
            - run
            - --
            - torchrun
            - --nnodes=2
            - --nproc-per-node=gpu
            - --node-rank=$(NODE_RANK)
            - --master-addr=train-0.train
            - --master-port=29500
            - train.py
          env:
            - {name: PREFETCHD_SOCKET, value: /run/prefetchd/socket}
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            # Requests share out busy CPUs. With none, the ranks would get next to nothing.
            requests: {cpu: "16", memory: 48Gi}
            limits: {memory: 48Gi, nvidia.com/gpu: 4}
          volumeMounts:
            - {name: socket, mountPath: /run/prefetchd}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: nccl, mountPath: /dev/shm}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: indexes, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: training-data, readOnly: true}}
        # For NCCL between GPUs. prefetchd does not use /dev/shm.
        - {name: nccl, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
