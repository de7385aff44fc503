name: Prepare
description: Adds nvcc and micromamba to a Debian 12 container that has the checkout
runs:
  using: composite
  steps:
    - name: Install the compilers and libraries
      shell: bash
      run: |
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
        tools/setup.sh --tests
        apt-get install -y -qq --no-install-recommends bzip2 curl dpkg-dev file g++ xz-utils
        case $(uname -m) in aarch64) system=sbsa ;; *) system=x86_64 ;; esac
        curl -fsSLo /tmp/keyring.deb \
          "https://developer.download.nvidia.com/compute/cuda/repos/debian12/$system/cuda-keyring_1.1-1_all.deb"
        dpkg -i /tmp/keyring.deb
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0 libcublas-dev-13-0
        echo /usr/local/cuda-13.0/bin >> "$GITHUB_PATH"
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
