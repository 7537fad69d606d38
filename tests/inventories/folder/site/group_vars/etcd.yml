beside: true
