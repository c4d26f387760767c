# Empty, because whoever knows a token can run code in the cluster. The pods wait until you add one:
#   openssl rand -hex 32 | sed 's/.*/stringData: {token: "&"}/' | kubectl patch secret xrl --patch-file /dev/stdin
apiVersion: v1
kind: Secret
metadata:
  name: xrl
type: Opaque
