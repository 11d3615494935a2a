# docker compose up --build --scale worker=3
#
# 0.0.0.0 below is a container's own network. The host reaches only the published ports, and only from 127.0.0.1.

x-service: &service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  scheduler:
    <<: *service
    command: [dask, scheduler, --host, scheduler, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *service
    command:
      - dask
      - worker
      - tcp://scheduler:8786
      - --host=0.0.0.0
      - --nthreads=2
      - --memory-limit=2GiB
      - --local-directory=/spill
      - --no-dashboard
      - --dashboard-address=127.0.0.1:0
    depends_on: [scheduler]
    deploy:
      replicas: 2
      resources:
        limits:
          memory: 2560M # the worker's limit, and room for the process that restarts it
    volumes:
      - data:/data
      - /spill # anonymous, so that each worker has its own

  jupyter:
    <<: *service
    command: [jupyter, lab, --no-browser, --ip=0.0.0.0, --port=8888, --ServerApp.root_dir=/notebooks]
    depends_on: [scheduler]
    environment:
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
      DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:8787/status
      SHARED_DATA: /data
    ports: ["127.0.0.1:8888:8888"]
    volumes:
      - data:/data
      - notebooks:/notebooks

volumes:
  data:
  notebooks:
