"""The `tfjs` target: what TF.js's wasm backend computes correctly, in the forms that it vectorizes."""
