#!/bin/sh
# Usage: windows-libraries.sh PREFIX
# Builds the libraries that Gesso needs on Windows, from Debian 12's source packages, and gathers their licences.
# Those under the LGPL become DLLs, as does libcurl, which is opened only for a download. A library that is already
# built is skipped.
# shellcheck disable=SC2086
set -eu
here=$(cd "$(dirname "$0")" && pwd)
. "$here/apt.sh"

mkdir -p "$1"
prefix=$(cd "$1" && pwd)
host=x86_64-w64-mingw32
jobs=${JOBS:-$(nproc)}
export CFLAGS=-O2 LDFLAGS=-static-libgcc PKG_CONFIG_LIBDIR="$prefix/lib/pkgconfig"
unset MAKEFLAGS
mkdir -p "$prefix/sources" "$prefix/licences" "$prefix/bin" "$prefix/include" "$PKG_CONFIG_LIBDIR"

with_cmake() {
    cmake -S . -B out -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_C_COMPILER=$host-gcc \
        -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR="$prefix/lib" -DCMAKE_FIND_ROOT_PATH="$prefix" \
        -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-DNDEBUG -DBUILD_SHARED_LIBS=OFF "$@"
    cmake --build out --parallel "$jobs" --target install
}

configure() {
    ./configure --host=$host --prefix="$prefix" --libdir="$prefix/lib" --disable-dependency-tracking "$@"
}

# describe NAME LIBS [CFLAGS]: for a library whose build writes no pkg-config file.
describe() {
    printf 'Name: %s\nDescription: %s\nVersion: %s\nLibs: -L%s/lib %s\nCflags: -I%s/include %s\n' \
        "$1" "$1" "$version" "$prefix" "$2" "$prefix" "${3:-}" > "$PKG_CONFIG_LIBDIR/$1.pc"
}

build_zlib() {
    $host-gcc $CFLAGS -c ./*.c
    $host-ar rcs "$prefix/lib/libz.a" ./*.o
    cp zlib.h zconf.h "$prefix/include"
    describe zlib -lz
}

build_minizip() {
    $host-gcc $CFLAGS -I"$prefix/include" -c -DNOCRYPT ioapi.c unzip.c zip.c
    $host-ar rcs "$prefix/lib/libminizip.a" ioapi.o unzip.o zip.o
    mkdir -p "$prefix/include/minizip"
    cp ioapi.h unzip.h zip.h "$prefix/include/minizip"
    describe minizip "-lminizip -lz" "-I$prefix/include/minizip"
}

build_jansson() {
    with_cmake -DJANSSON_BUILD_DOCS=OFF -DJANSSON_EXAMPLES=OFF -DJANSSON_WITHOUT_TESTS=ON
}

build_libyaml() {
    $host-gcc $CFLAGS -Iinclude -DYAML_DECLARE_STATIC -DYAML_VERSION_MAJOR=0 -DYAML_VERSION_MINOR=2 \
        -DYAML_VERSION_PATCH=0 -DYAML_VERSION_STRING='"0.2"' -c src/*.c
    $host-ar rcs "$prefix/lib/libyaml.a" ./*.o
    cp include/yaml.h "$prefix/include"
    describe yaml-0.1 -lyaml -DYAML_DECLARE_STATIC
}

build_libpng1_6() {
    with_cmake -DPNG_SHARED=OFF -DPNG_TESTS=OFF -DPNG_EXECUTABLES=OFF
    describe libpng "-lpng16 -lz"
}

build_libjpeg_turbo() {
    with_cmake -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DWITH_SIMD=OFF
}

build_libwebp() {
    configure --disable-shared --enable-libwebpmux --enable-libwebpdemux --disable-threading
    make -j "$jobs" -C sharpyuv
    make -j "$jobs" -C src install
}

build_pcre2() {
    with_cmake -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF
    describe libpcre2-8 -lpcre2-8 -DPCRE2_STATIC
}

build_utf8proc() {
    with_cmake
    describe libutf8proc -lutf8proc -DUTF8PROC_STATIC
}

build_lcms2() {
    $host-gcc $CFLAGS -Iinclude -c src/*.c
    $host-ar rcs "$prefix/lib/liblcms2.a" ./*.o
    cp include/lcms2.h "$prefix/include"
    describe lcms2 -llcms2
}

# Its source is first joined into one file, by tools that run here.
build_sqlite3() {
    ./configure --disable-tcl
    make sqlite3.c
    $host-gcc -O1 -DSQLITE_OMIT_LOAD_EXTENSION -c sqlite3.c
    $host-ar rcs "$prefix/lib/libsqlite3.a" sqlite3.o
    cp sqlite3.h "$prefix/include"
    describe sqlite3 -lsqlite3
}

# Its own build asks for a C++ compiler.
build_wslay() {
    mkdir -p "$prefix/include/wslay"
    cp lib/includes/wslay/wslay.h "$prefix/include/wslay"
    sed "s/@PACKAGE_VERSION@/$version/" lib/includes/wslay/wslayver.h.in > "$prefix/include/wslay/wslayver.h"
    $host-gcc $CFLAGS -I"$prefix/include" -DHAVE_WINSOCK2_H -c lib/*.c
    $host-ar rcs "$prefix/lib/libwslay.a" ./*.o
}

build_cmocka() {
    with_cmake -DWITH_EXAMPLES=OFF -DBUILD_SHARED_LIBS=ON
}

# Its source has no configure script, and needs nothing from one.
build_libexif() {
    echo '#define GETTEXT_PACKAGE "libexif-12"' > config.h
    echo '#include <stdint.h>' > libexif/_stdint.h
    $host-gcc $CFLAGS $LDFLAGS -I. -shared libexif/*.c libexif/*/*.c -o "$prefix/bin/libexif-12.dll" \
        -Wl,--out-implib,"$prefix/lib/libexif.dll.a"
    mkdir -p "$prefix/include/libexif"
    cp libexif/*.h "$prefix/include/libexif"
    describe libexif -lexif
}

build_nettle() {
    configure --disable-static --disable-public-key --disable-openssl --disable-documentation
    make -j "$jobs" libnettle-8.dll
    make install-headers install-shared-nettle install-pkgconfig
}

build_libmicrohttpd() {
    configure --disable-static --disable-https --disable-curl --disable-doc --disable-examples \
        --disable-dauth
    make -j "$jobs" install
}

# With Windows' own TLS and certificates. Its source knows Windows without being configured, and reading the
# system's headers once saves most of the time.
build_curl() {
    cd lib
    flags="$CFLAGS -I. -I../include -D_WIN32_WINNT=0x0A00 -DNDEBUG -DUNICODE -D_UNICODE -DBUILDING_LIBCURL -DHTTP_ONLY
           -DUSE_IPV6 -DUSE_SCHANNEL -DUSE_WINDOWS_SSPI"
    $host-gcc $flags curl_setup.h
    printf '%s\n' ./*.c vauth/*.c vquic/*.c vtls/*.c | xargs -P "$jobs" -n 20 $host-gcc $flags -c
    $host-gcc $LDFLAGS -shared ./*.o -o "$prefix/bin/libcurl.dll" -lws2_32 -lcrypt32 -lbcrypt
    cd ..
    mkdir -p "$prefix/include/curl"
    cp include/curl/*.h "$prefix/include/curl"
    describe libcurl ""
}

# Vulkan's headers are the same for every system, but the rest of /usr/include must stay out of sight.
cp -Rp /usr/include/vulkan /usr/include/vk_video "$prefix/include"

apt_start "$prefix/sources/apt" deb-src amd64
for package in zlib jansson libpng1.6 libjpeg-turbo libwebp pcre2 utf8proc libexif nettle libmicrohttpd cmocka \
    curl minizip lcms2 libyaml sqlite3 wslay; do
    [ -e "$prefix/licences/$package.txt" ] && continue
    echo "Building $package for Windows"
    work=$prefix/sources/$package
    rm -rf "$work"
    mkdir "$work"
    cd "$work"
    trap 'tail -n 30 "$work.log"' EXIT
    {
        own_apt source $package
        cd ./*/
        release=$(dpkg-parsechangelog -S Version)
        version=$(echo "$release" | sed 's/^[0-9]*://; s/[-+].*//; s/\.dfsg//')
        "build_$(echo $package | tr .- __)"
    } > "$work.log" 2>&1
    trap - EXIT
    {
        printf '%s %s, built from https://sources.debian.org/src/%s/\n\n' $package "$release" $package
        cat debian/copyright
    } > "$prefix/licences/$package.txt"
done
