CFLAGS = -O2 -g -Wall

all: server client
server: server.c store.c
client: client.c
