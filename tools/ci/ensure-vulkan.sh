#!/bin/sh
# See to it that Linux has a Vulkan driver: install Mesa's as root, or else say how. macOS and Windows need none.
[ "$(uname)" = Linux ] || exit 0

has_driver() {
    { /sbin/ldconfig -p || ldconfig -p; } 2>/dev/null | grep -q 'libvulkan\.so\.1' || return 1
    [ -n "$VK_ICD_FILENAMES$VK_DRIVER_FILES" ] && return 0
    for manifest in /usr/share/vulkan/icd.d/*.json /usr/local/share/vulkan/icd.d/*.json /etc/vulkan/icd.d/*.json; do
        [ -e "$manifest" ] && return 0
    done
    return 1
}

has_driver && exit 0
packages="mesa-vulkan-drivers libvulkan1"
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    echo "No Vulkan driver found. Installing $packages."
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null && exit 0
fi
echo "No Vulkan driver found. On Debian or Ubuntu, install one with:"
echo "    sudo apt-get update && sudo apt-get install -y $packages"
