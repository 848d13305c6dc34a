/* Sends each argument to the server as a key, and prints the replies. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int server = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    /* The server may still be starting, so try for ten seconds. */
    for (int tries = 0; connect(server, (struct sockaddr *)&address, sizeof address); tries++) {
        if (tries == 10000) {
            perror("client");
            return 1;
        }
        usleep(1000);
    }
    for (int at = 1; at < argc; at++) {
        char reply[16];
        ssize_t length;
        if (write(server, argv[at], strlen(argv[at])) < 0
            || (length = read(server, reply, sizeof reply)) <= 0) {
            fputs("client: the server did not reply\n", stderr);
            return 1;
        }
        fwrite(reply, 1, length, stdout);
    }
}
