hide_host_software() {
    export PYTHONNOUSERSITE=1  # or your own packages and compilers would replace the image's
    unset PYTHONPATH PYTHONHOME CC CXX CUDA_HOME
    unset SSL_CERT_FILE SSL_CERT_DIR  # these name files that the image does not have
}
