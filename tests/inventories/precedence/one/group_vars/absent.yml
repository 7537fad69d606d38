not: [even valid
