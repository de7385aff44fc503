#!/bin/sh
# Usage: arm-libraries.sh FOLDER
# Unpacks Debian 12's ARM64 packages of the libraries that Gesso needs, as a root to compile against and to run in.
set -eu
. "$(dirname "$0")/apt.sh"

mkdir -p "$1"
root=$(cd "$1" && pwd)
apt_start "$root/apt" deb arm64
own_apt install --yes --download-only --no-install-recommends libc6-dev libjansson-dev libyaml-dev libpng-dev libjpeg-dev \
    libwebp-dev libpcre2-dev libexif-dev liblcms2-dev libutf8proc-dev zlib1g-dev libvulkan-dev libcurl4-openssl-dev \
    libmicrohttpd-dev nettle-dev libminizip-dev libsqlite3-dev libwslay-dev libcmocka-dev
for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done
rm -r "$root/apt"

# An absolute link would lead out to this machine's own libraries.
find "$root/lib" "$root/usr/lib" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$root$(readlink "$link")" "$link"
done
