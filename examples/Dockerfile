FROM apex-mesh
RUN pip install matplotlib
COPY courier.py .
