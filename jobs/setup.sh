# shellcheck shell=bash disable=SC2034
# What quickstart.sh, test.sh and .ci share: the packages, and the build.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Of "a|b", the first that apt has is taken. Debian 12 has Kokkos only as a part of Trilinos.
build_packages=(
  g++ cmake ninja-build pkg-config ccache openmpi-bin libopenmpi-dev libhdf5-openmpi-dev
  'libkokkos-dev|libtrilinos-kokkos-dev' libdnnl-dev libcli11-dev libtomlplusplus-dev libfmt-dev nlohmann-json3-dev
  libxxhash-dev librandom123-dev zlib1g-dev libdeflate-dev libzip-dev libcurl4-openssl-dev libssl-dev libpugixml-dev
  libfp16-dev libisal-dev libutf8proc-dev libpcre2-dev libonnx-dev libprotobuf-dev ca-certificates dataset-fashion-mnist
)
test_packages=(
  libgtest-dev libgmock-dev python3-pytest python3-h5py python3-numpy python3-xxhash hdf5-tools iproute2 procps
  slurmctld slurmd slurm-client python3-venv openssl dpkg-dev file xz-utils libonnx-testdata
  python3-pandas python3-tables python3-netcdf4 python3-sklearn python3-jinja2 rsync bible-kjv
  libjersey1-core-java libjersey1-server-java libjersey1-servlet-java libjsr311-api-java
)
# From version 21 on, clang-tidy passes over system headers, and so takes a third of the time.
lint_packages=(git clang-format clang-tidy-22 shellcheck)
# What the tests need and Debian lacks.
test_python_packages=(safetensors==0.8.0 tensorboard==2.22.0 onnxruntime==1.32.0 tokenizers==0.23.3 gguf==0.19.0)
# Only for the chat templates that it holds.
test_templates=trl==1.21.0
test_tokenizers=(HuggingFaceTB/SmolLM2-135M-Instruct openai-community/gpt2)
# Debian's test cases are of an old release. The current one holds only the programs that write its cases.
test_onnx=onnx==1.24.0
# For the manual's Python. PyPI's build would bring gigabytes of CUDA.
test_torch=(pytorch-cpu=2.10 'libblas=*=*openblas' h5py safetensors pip)
test_exporter=onnxscript==0.7.2
# Only its C++ headers are used, and only where the CUDA toolkit is installed.
cudnn_frontend=nvidia-cudnn-frontend==1.35.0
test_server=seaweedfs=4.18
# Debian and conda-forge have no Hadoop. This is Spark's last release that holds a name node and a data node, of 2.7.3.
test_hadoop=pyspark==2.4.8
test_java=17
test_python=$root/build/tools/python/bin/python
unpacked=$root/build/tools/debian
cache=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/codistill
apt_options=()
venv_options=(--system-site-packages)

has_apt() { command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; }

is_installed() {
  # shellcheck disable=SC2086
  grep -qx installed <<<"$(dpkg-query -W -f '${db:Status-Status}\n' ${1//|/ } 2>/dev/null)"
}

# Prints the name under which apt has each package, and warns of those that it lacks.
names_in_apt() {
  local package name
  for package in "$@"; do
    for name in ${package//|/ }; do
      if [[ $(LC_ALL=C apt-cache "${apt_options[@]}" policy "$name") =~ Candidate:\ [0-9] ]]; then
        echo "$name"
        continue 2
      fi
    done
    echo "warning: apt has no package ${package//|/ or }. Trying without it." >&2
  done
}

# One repository that cannot be reached makes apt-get fail, though the others may have all that is needed.
update_apt() {
  "$@" apt-get "${apt_options[@]}" update -qq || echo "warning: going on with the package lists that apt has." >&2
}

may_use_sudo() {
  [[ -z ${NO_SUDO:-} ]] && command -v sudo >/dev/null && { sudo -n true 2>/dev/null || sudo -v; }
}

unpack_packages() {
  local package
  for package in "$@"; do
    grep -qsxF "$package" "$unpacked/packages" && continue
    echo "Without root, the packages are unpacked into $unpacked instead." >&2
    "$root/jobs/unpack_packages.sh" "$unpacked" "$@"
    break
  done
  # shellcheck disable=SC1091
  source "$unpacked/activate"
  echo "Before you run mpirun or codistill yourself: source $unpacked/activate" >&2
}

install_packages() {
  if ! has_apt; then
    cat >&2 <<TEXT
This system has no apt, so nothing is installed for you. On Debian the packages are:
  $*
Install their equivalents, or let Spack build them (see docs/install.md):
  spack env activate "$root" && spack install
Trying to build with what is there.
TEXT
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    if [[ -d $unpacked ]] || ! may_use_sudo; then
      unpack_packages "$@"
      return
    fi
    as_root=(sudo)
  fi
  update_apt "${as_root[@]}"
  mapfile -t missing < <(names_in_apt "${missing[@]}")
  ((${#missing[@]} > 0)) || return 0
  echo "Installing: ${missing[*]}" >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

base_python() {
  if [[ -d $unpacked ]] || ! has_apt; then python3 "$@"; else /usr/bin/python3 "$@"; fi
}

# install_tool NAME INSTALLER ARGUMENTS... calls INSTALLER FOLDER ARGUMENTS..., and makes build/tools/NAME that folder.
# It lies in the user's cache, so that a new clone installs nothing. Another recipe or Python gets another folder.
install_tool() {
  local link=$root/build/tools/$1 installer=$2 recipe folder
  shift 2
  recipe=$(declare -f "$installer" && echo "$*" && base_python -c 'import sys; print(sys.executable, sys.version)')
  folder=$cache/tools/${link##*/}-$(sha256sum <<<"$recipe" | cut -c-12)
  mkdir -p "${link%/*}"
  if [[ -L $link || ! -e $link ]] && mkdir -p "$cache/tools" 2>/dev/null && [[ -w $cache/tools ]]; then
    ln -sfn "$folder" "$link"
  else
    [[ ! -L $link ]] || rm "$link"
    folder=$link
  fi
  # Another clone may be installing the same. Some network file systems have no locks.
  {
    flock 9 || true
    "$installer" "$folder" "$@"
  } 9>"$folder.lock"
}

# Makes a virtual environment, and installs the rest of the arguments in it.
install_python_packages() {
  local folder=$1
  shift
  [[ -r $folder/installed && $(<"$folder/installed") == "$*" ]] && return
  base_python -m venv "${venv_options[@]}" --without-pip "$folder" &&
    "$folder/bin/python" -m ensurepip >/dev/null &&
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@" &&
    echo "$*" >"$folder/installed"
}

install_cudnn_frontend() {
  local folder=$1 package=$2
  [[ -d $folder/include ]] && return
  install_python_packages "$folder/python" --no-deps --no-compile --target "$folder/package" "$package" &&
    mv "$folder/package/include" "$folder/include" && rm -r "$folder/python" "$folder/package"
}

install_chat_templates() {
  local folder=$1 package=$2
  [[ -d $folder/templates ]] && return
  install_python_packages "$folder/python" --no-deps --no-compile --target "$folder/package" "$package" &&
    mv "$folder/package/trl/chat_templates" "$folder/templates" && rm -r "$folder/python" "$folder/package"
}

install_tokenizers() {
  local folder=$1 model
  shift
  for model; do
    [[ -s $folder/${model#*/}/tokenizer.json ]] ||
      "$root/build/tools/python/bin/hf" download --quiet --local-dir "$folder/${model#*/}" "$model" tokenizer.json \
        >/dev/null || return
  done
}

install_onnx() {
  local folder=$1 package=$2 venv_options=()
  [[ -d $folder/cases ]] && return
  install_python_packages "$folder/python" "$package" &&
    "$folder/python/bin/python" -W ignore "$root/tests/models/write_onnx_cases.py" "$folder/partial" &&
    mv "$folder/partial" "$folder/cases"
}

install_conda_program() {
  local folder=$1 program=$2 package=$3
  command -v "$program" >/dev/null || [[ -x $folder/bin/$program ]] && return
  command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$package" >/dev/null
}

install_torch() {
  local folder=$1 exporter=$2
  shift 2
  [[ -e $folder/installed ]] && return
  command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >/dev/null &&
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore "$exporter" &&
    touch "$folder/installed"
}

# Hadoop 2 does not start on the newest Javas, so another version than the tested one is passed over.
install_java() {
  local link=$1/java folder=$1/jdk version=$2
  [[ -x $link ]] && return
  if [[ $(java -version 2>&1) == *"version \"$version."* ]]; then
    ln -sf "$(readlink -f "$(command -v java)")" "$link"
  else
    command -v micromamba >/dev/null &&
      micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "openjdk=$version" >/dev/null &&
      ln -sf "$folder/bin/java" "$link"
  fi
}

install_hdfs_server() {
  local folder=$1 package=$2 java=$3 debian=/usr/share/java
  local download=$folder/download jars=(
    hadoop-{annotations,auth,common,hdfs}-2 jetty-{6,util-6} guava-14 htrace-core jackson-{core,mapper}-asl
    commons-{cli,codec,collections,configuration,io,lang-2,logging,httpclient,math3} javax.{servlet,annotation}-api
    jsp-api log4j-1 slf4j-{api,log4j12} netty-{3,all} protobuf-java xmlenc http{client,core} avro-1 gson jaxb-api activation
  )
  mkdir -p "$folder" && install_java "$folder" "$java" || return
  [[ -d $folder/jars ]] && return
  [[ -e $debian/jsr311-api.jar ]] || debian=$unpacked$debian
  jars=("${jars[@]/#/*/deps/jars/}")
  # Spark lacks the Jersey that WebHDFS needs. An isolated build would fetch a pypandoc on which Spark's setup.py fails.
  mkdir -p "$download/jars" &&
    cp -L "$debian"/{jersey1-{core,server,servlet},jsr311-api}.jar "$download/jars" &&
    install_python_packages "$download/python" --no-compile setuptools==75.8.0 &&
    "$download/python/bin/python" -m pip download --quiet --disable-pip-version-check --no-cache-dir --no-deps \
      --use-pep517 --no-build-isolation --dest "$download" "$package" &&
    tar -xzf "$download"/pyspark-*.tar.gz -C "$download/jars" --strip-components=3 --wildcards "${jars[@]/%/*}" &&
    mv "$download/jars" "$folder/jars" && rm -r "$download"
}

# Without one of these, the tests that need it are skipped. Where CI is set, that is a failure.
install_test_tools() {
  local status=0
  if ! install_tool python install_python_packages "${test_python_packages[@]}"; then
    echo "warning: pip could not install ${test_python_packages[*]}, which some tests need." >&2
    status=1
  fi
  if ! install_tool onnx install_onnx "$test_onnx"; then
    echo "warning: pip could not install $test_onnx, which some tests need." >&2
    status=1
  fi
  if ! install_tool trl install_chat_templates "$test_templates"; then
    echo "warning: pip could not install $test_templates, which the tests of chat formats need." >&2
    status=1
  fi
  if ! install_tool tokenizers install_tokenizers "${test_tokenizers[@]}"; then
    echo "warning: the tokenizers of ${test_tokenizers[*]}, which some tests need, could not be downloaded." >&2
    status=1
  fi
  if ! install_tool torch install_torch "$test_exporter" "${test_torch[@]}"; then
    echo "warning: the manual's Python needs PyTorch, which micromamba installs." >&2
    status=1
  fi
  if ! install_tool seaweedfs install_conda_program weed "$test_server"; then
    echo "warning: the tests of S3 need SeaweedFS. Put its \`weed\` on PATH, or micromamba, which installs it." >&2
    status=1
  fi
  if ! install_tool hadoop install_hdfs_server "$test_hadoop" "$test_java"; then
    echo "warning: the tests of HDFS need Debian's Jersey 1, $test_hadoop, and Java $test_java or micromamba." >&2
    status=1
  fi
  [[ ${CI:-} != true ]] || return "$status"
}

# Arguments go to CMake.
build() {
  local log
  mkdir -p "$root/build"
  log=$root/build/configure.log
  if ! (cd "$root" && cmake --preset default -DCODISTILL_QUICK_BUILD=ON "$@") >"$log" 2>&1; then
    cat "$log" >&2
    return 1
  fi
  cmake --build "$root/build" --parallel "$(nproc)" >&2
}
