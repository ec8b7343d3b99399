set_up() {  # any `module load`, `source .../bin/activate` or `export`
@@set_up@@
}
