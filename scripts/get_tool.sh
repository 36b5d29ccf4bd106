#!/bin/sh
# get_tool.sh FOLDER NAME: installs cmake, go or emscripten from conda-forge, as FOLDER/NAME.
set -eu

case $2 in
    cmake) package='cmake>=3.21' ;;
    go) package='go-nocgo>=1.23' ;; # it uses the system's C compiler, which built the library
    emscripten) package='emscripten=4.0.9' ;;
esac
for installer in micromamba mamba conda; do
    if command -v $installer > /dev/null; then
        exec $installer create --yes --quiet --prefix "$1/$2" --override-channels --channel conda-forge "$package"
    fi
done
echo "This needs $2, which comes from conda-forge. Install micromamba, mamba or conda, and run make again." >&2
exit 2
