{{- define "apex.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* Takes (list $ role). */}}
{{- define "apex.labels" -}}
app.kubernetes.io/name: apex-mesh
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "apex.secret" -}}
{{ .Values.redis.existingSecret | default (printf "%s-password" (include "apex.name" .)) }}
{{- end }}

{{/*
A Job's pods cannot be changed, so a change to them gives the Job another name. The run's keys in
Redis change with the learner's Job, or new actors would find the last one's mark of having finished.
*/}}
{{- define "apex.run" -}}
{{ list .Chart.Version .Values.redis.existingSecret (omit .Values "actors" "dashboard" "redis") | toJson | sha256sum | trunc 8 }}
{{- end }}

{{/* Kubernetes would expand $(NAME) in an argument, and toString would write 1000000 as 1e+06. */}}
{{- define "apex.literal" -}}
{{ kindIs "string" . | ternary . (toJson .) | replace "$" "$$" | quote }}
{{- end }}

{{- define "apex.env" -}}
- name: APEX_REDIS_HOST
  value: {{ include "apex.name" . }}-redis
- name: APEX_REDIS_PASSWORD
  valueFrom:
    secretKeyRef: { name: {{ include "apex.secret" . }}, key: password }
- name: APEX_REDIS_WAIT
  value: "300"
- name: APEX_RUN
  value: {{ include "apex.run" . | quote }}
- name: APEX_IMPORT
  value: {{ join " " .Values.imports | quote }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes (list $ user). A release named apex would otherwise get a variable APEX_REDIS_PORT. */}}
{{- define "apex.pod" -}}
enableServiceLinks: false
automountServiceAccountToken: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "apex.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
{{- end }}

{{/* A pod that was evicted, preempted or stopped is replaced, however often that happens. */}}
{{- define "apex.replaceWhatWasStopped" -}}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{ type: DisruptionTarget }]
    - action: Ignore
      onExitCodes: { operator: In, values: [143] }
{{- end }}
