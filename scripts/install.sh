#!/bin/sh
# Installs what `make` finds missing, with the system's package manager: install.sh java|venv
set -eu

case $1 in
    java) java -version >/dev/null 2>&1 && exit; debian=default-jre-headless ;;
    venv) debian=python$(cat .python-version)-venv ;;
esac

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
if command -v apt-get >/dev/null; then
    echo "Installing $debian"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$debian"
elif [ "$1" = java ] && command -v brew >/dev/null; then
    brew install --cask temurin
else
    echo "Install Python $(cat .python-version) with its venv module, and Java 17 or newer. Then try again." >&2
    exit 1
fi
