import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;

public class WithJava {
    public static void main(String[] urls) throws Exception {
        var client = HttpClient.newHttpClient();
        for (String url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).build();
            System.out.println(client.send(request, BodyHandlers.discarding()).statusCode());
        }
    }
}
