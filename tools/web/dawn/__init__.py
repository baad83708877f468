"""Chromium's WebGPU outside Chromium, which lets it use any Vulkan driver."""
