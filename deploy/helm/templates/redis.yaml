{{- $name := printf "%s-redis" (include "apex.name" .) }}
{{- $labels := include "apex.labels" (list . "redis") }}
{{- if not .Values.redis.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  password: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "password" (randAlphaNum 32 | b64enc) }}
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
