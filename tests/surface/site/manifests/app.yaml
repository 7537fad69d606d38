apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  containers: [{name: app, image: example.com/app, args: ["{{ member.client.url }}"]}]
