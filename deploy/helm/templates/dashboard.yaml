{{- if .Values.dashboard.enabled }}
{{- $labels := include "apex.labels" (list . "dashboard") }}
# visdom has no login, so it listens inside its pod only, where kubectl port-forward reaches it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "apex.name" . }}-dashboard
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "apex.pod" (list . 1000) | nindent 6 }}
      containers:
        - name: dashboard
          image: {{ .Values.image | quote }}
          command: [apex, dashboard]
          env: {{- include "apex.env" . | nindent 12 }}
          startupProbe: &answers
            exec: { command: [python, -c, "import socket; socket.create_connection(('127.0.0.1', 8097), 5)"] }
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe: { <<: *answers, failureThreshold: 3 }
          resources: {{ toJson .Values.dashboard.resources }}
          {{- include "apex.unprivileged" . | nindent 10 }}
{{- end }}
