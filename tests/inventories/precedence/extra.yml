from_file: [1]
spaced: later
