found: true
