# Runs in the image that you will serve from, made as in the Dockerfile beside this file.
preflight:
  image: $CI_REGISTRY_IMAGE:$CI_COMMIT_SHA
  script:
    - kt-preflight preflight --python /opt/venv --arch sm89 --report junit=preflight.xml
  artifacts:
    when: always
    reports:
      junit: preflight.xml
