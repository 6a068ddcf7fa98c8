# `perfweave watch` on every node. docs/cluster.md says what each privilege is for.
apiVersion: v1
kind: Namespace
metadata:
  name: perfweave
  labels:
    # The baseline standard allows neither hostPID, nor host paths, nor these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: perfweave
  namespace: perfweave
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: perfweave}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perfweave}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: watch
          # Build it from the Containerfile, and push it to a registry of yours.
          image: registry.example/perfweave:0.2.0
          args: [watch, --dir, /var/lib/perfweave/incidents, --listen, "0.0.0.0:9464"]
          env:
            - name: PERFWEAVE_HOSTNAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            # A CPU limit would throttle it just when there is most to record. --max-memory is 128 MiB.
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 256Mi}
          securityContext:
            # Kubernetes gives capabilities to root only.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # The first two give every metric. The others give incidents their symbols.
              add: [BPF, PERFMON, SYSLOG, SYS_PTRACE]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # Where the runtime's profile refuses perf_event_open, as CRI-O's may, make this Unconfined.
            seccompProfile: {type: RuntimeDefault}
            # The usual profiles keep a container from the /proc entries of the node's other processes.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: state, mountPath: /var/lib/perfweave}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: /var/lib/perfweave, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: Directory}
