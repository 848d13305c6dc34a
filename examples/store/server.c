/* Listens on the Unix socket `socket`. Each request is a key, and its reply is that key's count. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int store_add(const char *key);

int main(void) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    unlink(address.sun_path);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) {
        perror("server");
        return 1;
    }
    for (;;) {
        int client = accept(listener, NULL, NULL);
        char key[32];
        ssize_t length;
        while ((length = read(client, key, sizeof key - 1)) > 0) {
            key[length] = '\0';
            dprintf(client, "%d\n", store_add(key));
        }
        close(client);
    }
}
