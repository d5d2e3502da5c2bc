{{- $name := printf "%s-redis" (include "apex.name" .) }}
{{- $labels := include "apex.labels" (list . "redis") }}
{{- if not .Values.redis.existingSecret }}
# Redis's pod makes the password, once. A template could not keep one where it has no `lookup`, as
# under Argo CD.
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: {{ $name }} }
rules: [{ apiGroups: [""], resources: [secrets], verbs: [create] }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: {{ $name }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }} }]
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports: [{ name: redis, port: 6379 }]
---
# It keeps nothing on disk: the learner writes its keys again after a restart.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "apex.pod" (list . 999) | nindent 6 }}
      {{- if not .Values.redis.existingSecret }}
      serviceAccountName: {{ $name }}
      volumes:
        - name: access
          projected:
            sources:
              - serviceAccountToken: { path: token, expirationSeconds: 600 }
              - configMap: { name: kube-root-ca.crt }
      initContainers:
        - name: password
          image: {{ .Values.image | quote }}
          workingDir: /access
          volumeMounts: [{ name: access, mountPath: /access }]
          command: [python, -c, {{ .Files.Get "make_password.py" | toJson }}]
          args: [{{ .Release.Namespace | quote }}, {{ include "apex.secret" . | quote }}]
          resources: {{ toJson .Values.redis.resources }}
          {{- include "apex.unprivileged" . | nindent 10 }}
      {{- end }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          # Redis gets the password's hash, which keeps the password out of process lists.
          command:
            - sh
            - -c
            - >-
              exec redis-server --save '' --maxmemory "$MEMORY" --maxmemory-policy noeviction
              --user default on "#`printf %s "$REDISCLI_AUTH" | sha256sum | cut -c 1-64`"
              '~apex:*' +@all -@dangerous
          env:
            - name: MEMORY
              value: {{ .Values.redis.maxMemory | quote }}
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: {{ include "apex.secret" . }}, key: password }
          ports: [{ containerPort: 6379 }]
          readinessProbe: &answers
            exec: { command: [sh, -c, redis-cli ping | grep -q PONG] }
            timeoutSeconds: 10
          livenessProbe: *answers
          resources: {{ toJson .Values.redis.resources }}
          {{- include "apex.unprivileged" . | nindent 10 }}
