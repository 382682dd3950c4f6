# POSTGRES_PASSWORD=... docker compose -f docker/compose.yaml up
name: dermai

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 2s
      retries: 30

  mlflow:
    build: {context: .., dockerfile: docker/Dockerfile, target: serve}
    command:
      - mlflow
      - server
      - --backend-store-uri=postgresql+psycopg2://mlflow@database/mlflow
      - --artifacts-destination=/artifacts
      - --host=0.0.0.0
      - --workers=1
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: [127.0.0.1:5000:5000]
    volumes: [artifacts:/artifacts]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      retries: 30

  pipeline:
    build: {context: .., dockerfile: docker/Dockerfile, target: train}
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      DERMAI_PRESET: ${DERMAI_PRESET:-demo}
      DERMAI_DATA: ${DERMAI_DATA:-}
    volumes: [workspace:/workspace, downloads:/home/dermai]
    depends_on:
      mlflow: {condition: service_healthy}

  api:
    build: {context: .., dockerfile: docker/Dockerfile, target: serve}
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports: [127.0.0.1:8000:8000]
    depends_on:
      pipeline: {condition: service_completed_successfully}

volumes:
  database:
  artifacts:
  workspace:
  downloads:
