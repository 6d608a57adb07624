"""Where each public data set lives, and who made it. Check a set's terms before reusing it."""

from dataclasses import dataclass

from . import formats
from .formats import SPACES, Parser, numbered, text, zipped_csv

UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
UCI_ZIPS = "https://archive.ics.uci.edu/static/public/"
EIGENVECTOR = "https://eigenvector.com/wp-content/uploads/2019/06/"
GITHUB = "https://raw.githubusercontent.com/"
AUTHORS = (
    GITHUB + "lopezpaz/domain_adaptation_with_copulas/2e5e7cc0f1c5bbc5fb697672f13b0300c8bab3d6/"
)


@dataclass(frozen=True)
class Dataset:
    credit: str
    urls: list[str]
    parse: Parser


_ISOLET = [UCI + "isolet/isolet1+2+3+4.data.Z", UCI + "isolet/isolet5.data.Z"]
_SLICES = [UCI + "00206/slice_localization_data.zip"]
_SLICES_CREDIT = "Graf, Kriegel, Schubert, Poelsterl and Cavallaro, 2011; UCI"
_AUTO = "mpg cylinders displacement horsepower weight acceleration model_year origin name"
_HOUSING = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT MEDV"
_MAGIC = "fLength fWidth fSize fConc fConc1 fAsym fM3Long fM3Trans fAlpha fDist class"
_ABALONE = (
    "sex length diameter height whole_weight shucked_weight viscera_weight shell_weight rings"
)

DATASETS: dict[str, Dataset] = {
    **{
        f"ranks_{name}": Dataset(
            "Lopez-Paz, Hernandez-Lobato and Schoelkopf, 2012: their rank-transformed copy",
            [f"{AUTHORS}code/{name}.txt"],
            formats.ranks,
        )
        for name in ("auto", "cloud", "housing", "magic", "blocks", "wifi")
    },
    "auto_mpg": Dataset(
        "StatLib and Quinlan, 1993; UCI",
        [UCI + "auto-mpg/auto-mpg.data"],
        text(_AUTO.split(), sep=SPACES, na_values="?"),
    ),
    "cloud": Dataset("Collard, 1989; UCI", [UCI + "undocumented/taylor/cloud.data"], formats.cloud),
    "boston_housing": Dataset(
        "Harrison and Rubinfeld, 1978; StatLib. Column B is derived from race",
        [UCI + "housing/housing.data"],
        text(_HOUSING.split(), sep=SPACES),
    ),
    "magic": Dataset("Bock and Savicky; UCI", [UCI + "magic/magic04.data"], text(_MAGIC.split())),
    "page_blocks": Dataset(
        "Malerba, 1995; UCI", [UCI + "page-blocks/page-blocks.data.Z"], formats.page_blocks
    ),
    "wine_quality": Dataset(
        "Cortez, Cerdeira, Almeida, Matos and Reis, 2009; UCI",
        [f"{UCI}wine-quality/winequality-{color}.csv" for color in ("red", "white")],
        formats.wine,
    ),
    "sarcos_test": Dataset(
        "Vijayakumar, D'Souza and Schaal; the GPML book's site",
        ["https://gaussianprocess.org/gpml/data/sarcos_inv_test.mat"],
        formats.sarcos,
    ),
    "sonar": Dataset(
        "Gorman and Sejnowski, 1988; UCI",
        [UCI + "undocumented/connectionist-bench/sonar/sonar.all-data"],
        text([*numbered("band", 60), "label"]),
    ),
    "hill_valley_with_noise": Dataset(
        "Graham and Oppacher, 2008; UCI",
        [f"{UCI}hill-valley/Hill_Valley_with_noise_{s}.data" for s in ("Training", "Testing")],
        text(),
    ),
    "ct_slices": Dataset(_SLICES_CREDIT, _SLICES, zipped_csv("slice_*.csv")),
    "ct_slices_2patients": Dataset(_SLICES_CREDIT, _SLICES, zipped_csv("slice_*.csv", nrows=682)),
    "isolet_parts123": Dataset("Cole and Fanty; UCI", _ISOLET, formats.isolet([1, 2, 3])),
    "isolet_parts45": Dataset("Cole and Fanty; UCI", _ISOLET, formats.isolet([4, 5])),
    "abalone": Dataset(
        "Nash, Sellers, Talbot, Cawthorn and Ford, 1994; UCI",
        [UCI + "abalone/abalone.data"],
        text(_ABALONE.split()),
    ),
    "california_housing": Dataset(
        "Pace and Barry, 1997, in Geron's version",
        [GITHUB + "ageron/data/main/housing/housing.csv"],
        text(),
    ),
    "gas_turbine": Dataset(
        "Kaya, Tufekci and Uzun, 2019; UCI",
        [UCI_ZIPS + "551/gas+turbine+co+and+nox+emission+data+set.zip"],
        formats.gas_turbine,
    ),
    "gas_sensor_drift": Dataset(
        "Vergara et al., 2012, and Rodriguez-Lujan et al., 2014; UCI, for research use",
        [UCI_ZIPS + "270/gas+sensor+array+drift+dataset+at+different+concentrations.zip"],
        formats.gas_sensor_drift,
    ),
    "beijing_air_3sites": Dataset(
        "Chen; Zhang et al., 2017; UCI",
        [UCI + "00501/PRSA2017_Data_20130301-20170228.zip"],
        lambda archive: text()(
            *(
                file
                for site in ("Dingling", "Guanyuan", "Gucheng")
                for file in formats.members(archive, f"PRSA_Data_{site}_*.csv").values()
            )
        ),
    ),
    "bike_sharing_hour": Dataset(
        "Fanaee-T and Gama, 2013; UCI", [UCI + "00275/Bike-Sharing-Dataset.zip"], formats.bikes
    ),
    "air_quality_uci": Dataset(
        "De Vito et al., 2008; UCI, for research use",
        [UCI + "00360/AirQualityUCI.zip"],
        formats.air_quality,
    ),
    "parkinsons_telemonitoring": Dataset(
        "Tsanas and Little, 2009; UCI",
        [UCI + "parkinsons/telemonitoring/parkinsons_updrs.data"],
        lambda file: text()(file).rename(columns={"subject#": "subject"}),
    ),
    "tablet_nir": Dataset(
        "IDRC 2002 shoot-out; Eigenvector Research",
        [EIGENVECTOR + "nir_shootout_2002.mat_.zip"],
        formats.tablets,
    ),
    "corn_nir": Dataset(
        "Blackburn at Cargill; Eigenvector Research", [EIGENVECTOR + "corn.mat_.zip"], formats.corn
    ),
}

# Prepared copies, which have no download: they are read only from the data folder.
PREPARED = {
    "airfoil": "Brooks, Pope and Marcolini, 1989; UCI",
    "concrete": "Yeh, 1998; UCI",
    "wifi_localization": "Bhatt, 2017; UCI",
    "diamonds": "Wickham; ggplot2",
    "penguins": "Gorman, Palmer LTER; Horst, Hill and Gorman, 2020",
    "power_plant": "Tufekci and Kaya, 2014; UCI",
    "tecator": "Tecator AB, on a Tecator Infratec Food and Feed Analyzer; StatLib",
    "field/appliances": "Candanedo, Feldheim and Deramaix, 2017; UCI",
    "field/audi_used": "100,000 UK used car data set; Kaggle",
    "field/bank_marketing": "Moro, Cortez and Rita, 2014; UCI",
    "field/cassava_nir": "HarvestPlus; Davrieux et al., 2016",
    "field/compas": "Angwin, Larson, Mattu and Kirchner, 2016; ProPublica",
    "field/elec2": "Harries, 1999",
    "field/flights": "US Bureau of Transportation Statistics; Wickham's nycflights13",
    "field/garments": "Al Imran et al., 2020; UCI",
    "field/gss_wages": "General Social Survey, NORC; stevedata",
    "field/heart_disease": "Janosi, Steinbrunn, Pfisterer and Detrano, 1988; UCI",
    "field/king_county": "King County assessor; Kaggle",
    "field/ldaps_seoul": "Cho, Yoo, Im and Cha, 2020; UCI",
    "field/metro_traffic": "Hogue, 2019; UCI",
    "field/noaa_rain": "NOAA; Elwell and Polikar, 2011",
    "field/occupancy": "Candanedo and Feldheim, 2016; UCI",
    "field/office_caltech_surf": "Saenko et al., 2010; Griffin et al., 2007; Gong et al., 2012",
    "field/purpleair": "Mathieu-Campbell et al., 2024; PurpleAir and US EPA",
    "field/rand_hie": "RAND Health Insurance Experiment; Cameron and Trivedi, 2005",
    "field/seoul_bikes": "Sathishkumar, Park and Cho, 2020; UCI",
    "field/student_por": "Cortez and Silva, 2008; UCI",
    "field/supercon_cuprates": "NIMS SuperCon; Stanev et al., 2018",
    "field/weather_aus": "Australian Bureau of Meteorology; Williams's rattle.data",
    "field/wheat_kernels": "Pedersen, Martens, Nielsen and Engelsen, 2002",
    "field/wheat_nir": "IDRC 2016 shoot-out",
    "field/wisdm": "Kwapisz, Weiss and Moore, 2010; WISDM Lab",
}
